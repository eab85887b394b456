jobs:
  test:
    image: default:actions
    matrix:
      pg: [16, 17]
      include:
        - {pg: 17, cache: "redis:8"}
    egress:
      allow:
        - preset: containers
    services:
      postgres:
        image: postgres:${{ matrix.pg }}
        env:
          POSTGRES_PASSWORD: café
          VERSION: ${{ matrix.pg }}
        ports:
          - 5432:5432
          - 22:22
        options: >-
          --health-cmd "pg_isready -U postgres"
          --health-interval 10s
          --health-timeout=5s
          --health-start-period 0s
          --health-retries 5
      cache: ${{ matrix.cache }}
      dns:
        image: registry.example.test/dns
        ports: [53, "1053:53/udp"]
        command: serve --zone 'a b' $HOME; x
        health: dig localhost
    steps:
      - run: make test
