description: Networks on points, in plain torch with SciPy's k-d tree
adapter: kdtree
package: scipy
version: 1.17.1
requirements: ["scipy=={version}"]
