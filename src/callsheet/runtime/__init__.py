"""The loop, and the pipeline that every call goes through."""
