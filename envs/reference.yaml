description: Plain torch; in float64 it is the oracle that judges every engine
adapter: reference
