description: TorchSparse 1.4 or 2.1, from an interpreter where you installed it
adapter: torchsparse
package: torchsparse
builds: {}
instructions: >
  It is not on PyPI. Install it as https://github.com/mit-han-lab/torchsparse says, then name that interpreter:
  echo '{extends: torchsparse, python: /path/to/python}' > envs/my-torchsparse.yaml
