apiVersion: 1
providers:
  - name: pgstrobe
    folder: pgstrobe
    type: file
    options:
      path: /var/lib/grafana/dashboards
