apiVersion: 1
providers:
  - name: tpgsr
    type: file
    options: {path: /etc/tpgsr}
