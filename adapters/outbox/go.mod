module github.com/retrypipe/retrypipe/adapters/outbox

go 1.26.0

require (
	github.com/benbjohnson/clock v1.3.5
	github.com/retrypipe/retrypipe v0.0.0-20270105193633-8ae399d850f9
	github.com/stretchr/testify v1.12.1
	go.etcd.io/bbolt v1.5.0
	golang.org/x/sys v0.45.0
	pgregory.net/rapid v1.3.0
)

require (
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.3 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/text v0.45.0 // indirect
)

require (
	github.com/jackc/pgx/v5 v5.13.0
	github.com/retrypipe/retrypipe/adapters/pgoutbox v0.0.0-20270105193633-8ae399d850f9
	go.yaml.in/yaml/v3 v3.0.5 // indirect
)
