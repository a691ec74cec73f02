# The proxy. It runs candidates in sibling containers, so it needs a Docker engine: see docs/reference/commands.md.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git python3 \
    && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && python3 -m venv /opt/passgate
COPY requirements.lock /source/
RUN /opt/passgate/bin/pip install --no-cache-dir --require-hashes -r /source/requirements.lock
COPY . /source
RUN /opt/passgate/bin/pip install --no-cache-dir --no-deps /source

FROM python
COPY --from=build /opt/passgate /opt/passgate
RUN useradd --system --create-home --home-dir /data passgate
ENV PATH=/opt/passgate/bin:$PATH
USER passgate
WORKDIR /data
EXPOSE 4100
ENTRYPOINT ["passgate"]
CMD ["serve", "--host", "0.0.0.0"]
