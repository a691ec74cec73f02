# The proxy and Postgres on one machine. docs/guides/deploy.md says how to start it.
name: passgate

services:
  passgate:
    build: .
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    ports: ["127.0.0.1:4100:4100"]
    environment:
      # config/passgate.yaml says `database: postgresql://passgate@postgres/passgate`.
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    env_file:
      - {path: config/providers.env, required: false}
    working_dir: /config
    volumes:
      # A folder, since a file mounted alone would not follow an editor's rename.
      - {type: bind, source: ./config, target: /config, read_only: true, bind: {create_host_path: false}}
      - spool:/data
      # Whoever holds this socket is root on its host.
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    group_add: ["${DOCKER_GID:?give the number of the group that owns the Docker socket}"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, python3, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4100); c.request('GET', '/ready'); exit(c.getresponse().status != 200)"]
      interval: 5s
      start_period: 10m  # the first start builds the sandbox's image

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: passgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that the image first starts to set itself up listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=passgate]
      interval: 2s
      retries: 30

volumes:
  spool:
  postgres:
