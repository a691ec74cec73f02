"""The plugin interface. The built-ins use these same hooks."""

import pluggy

hookspec = pluggy.HookspecMarker("passgate")
hookimpl = pluggy.HookimplMarker("passgate")
