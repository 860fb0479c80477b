# For /etc/grafana/provisioning/datasources/, unless Grafana knows your Prometheus already.
apiVersion: 1
datasources:
  - name: Prometheus for dl-audit
    type: prometheus
    access: proxy
    url: http://localhost:9090
    jsonData:
      timeInterval: 15s # Prometheus's scrape interval.
