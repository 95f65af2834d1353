global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

# Compose answers a service's name with the address of each of its containers, so scaled ones are found.
scrape_configs:
  - job_name: gateway
    dns_sd_configs: [{names: [gateway], type: A, port: 8000, refresh_interval: 10s}]
  - job_name: worker
    dns_sd_configs: [{names: [worker], type: A, port: 9100, refresh_interval: 10s}]
