# For /etc/grafana/provisioning/dashboards/. Put fleet.json and node.json in the folder that it names.
apiVersion: 1
providers:
  - name: dl-audit
    folder: dl-audit
    type: file
    options:
      path: /var/lib/grafana/dashboards/dl-audit
