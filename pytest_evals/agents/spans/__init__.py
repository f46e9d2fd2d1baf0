"""`Meta.opentelemetry`: read a target's work from the spans that it emits.

`collecting` gives each span to its case. `reading` turns a span into an `Operation`, with a file
for each vocabulary. `duplicates` and `account` make one trace of those, and `joining` and `tokens`
add it to what the case knows otherwise. Only `collecting` imports OpenTelemetry.
"""
