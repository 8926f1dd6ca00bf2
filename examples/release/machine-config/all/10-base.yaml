files:
  - path: /etc/motd
    content: |
      Site {{ values.site }}, release {{ version }}. funicular looks after this host.
sysctls:
  net.core.somaxconn: 4096
