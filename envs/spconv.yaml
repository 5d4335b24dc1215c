description: spconv 2.3.8, or another version as spconv@2.3.6
adapter: spconv
package: spconv(-cu\d+)?
version: 2.3.8
builds:
  cpu:
    pythons: &wheels [3.11, 3.12, 3.13]
    requirements: ["spconv=={version}"]
  cuda:
    pythons: *wheels
    requirements: ["spconv-cu126=={version}"]
releases:
  2.3.8:
    cpu:
      pythons: *wheels
      requirements: [spconv==2.3.8, cumm==0.7.11, pccm==0.4.16]
    cuda:
      pythons: *wheels
      requirements: [spconv-cu126==2.3.8, cumm-cu126==0.7.11, pccm==0.4.16]
  2.3.6:  # with numpy 2 its tensor conversion dies with SIGFPE
    cpu:
      pythons: 3.11
      requirements: [spconv==2.3.6, cumm==0.4.11, pccm==0.4.16, numpy==1.26.4]
    cuda:
      pythons: 3.11
      requirements: [spconv-cu120==2.3.6, cumm-cu120==0.4.11, pccm==0.4.16, numpy==1.26.4]
instructions: >
  Install it yourself, then name that interpreter:
  echo '{extends: spconv, python: /path/to/python}' > envs/my-spconv.yaml
