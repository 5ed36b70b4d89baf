# The keys are the flags in 'shadowlog start --help'. After a change: systemctl restart shadowlog
data-dir: /var/lib/shadowlog

# Choose the bucket before the first start. Without one, it is a folder in data-dir.
# bucket: s3://my-bucket/prod?region=eu-west-1

# The node listens on loopback. Give it TLS and auth before you open it to a network.
# listen: 0.0.0.0:9092
