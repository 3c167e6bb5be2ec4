cases:
  - name: a file is intact only if its checksum is the published one
    payload:
      files:
        - {name: a.iso, sha256: AB12}
        - {name: b.iso, sha256: cd34}
    stubs:
      hash: {payload: ab12}
    expect:
      subset: true
      nodes:
        intact: {inputs: [{name: a.iso}]}
        corrupt: {inputs: [{name: b.iso}]}
