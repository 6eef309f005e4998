"""One module an operation. An `Op` describes a step; opening it for a share gives a `Stream` of rows."""
