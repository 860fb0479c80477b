# An example. Put your own pager and ticket system in the receivers.
route:
  receiver: tickets
  # A hot room throttles all of a node's GPUs at once. That is one notification, which lists them.
  group_by: [instance, severity]
  group_wait: 30s
  group_interval: 5m
  routes:
    - receiver: pager
      matchers: ['severity="critical"']

receivers:
  - name: pager
    webhook_configs:
      - url: http://localhost:5001/pager
  - name: tickets
    webhook_configs:
      - url: http://localhost:5001/tickets
