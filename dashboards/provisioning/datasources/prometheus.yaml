apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # Keep this equal to Prometheus's scrape_interval: every rate's window derives from it.
      timeInterval: 15s
