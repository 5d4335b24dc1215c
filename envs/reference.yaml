description: Plain torch; in float64 it is the oracle that judges every engine
adapter: reference
requirements: [safetensors==0.8.0]  # checkpoints are read here
