"""The APIs that clients and models speak. The engine and the policies see only the form of Chat Completions."""
