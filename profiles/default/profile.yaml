# Each invocation has its own receipts, so there is nothing to lock and no history worth keeping.
nolock: true
drop-metadata: true
scheduler: greedy
