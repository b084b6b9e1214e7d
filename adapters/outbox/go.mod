module github.com/retrypipe/retrypipe/adapters/outbox

go 1.26

require (
	github.com/benbjohnson/clock v1.3.5
	github.com/retrypipe/retrypipe v0.0.0-20270104165443-2fe7fe6005d2
	github.com/stretchr/testify v1.12.1
	go.etcd.io/bbolt v1.5.0
	golang.org/x/sys v0.45.0
	pgregory.net/rapid v1.3.0
)

require (
	github.com/jackc/pgx/v5 v5.13.0
	github.com/retrypipe/retrypipe/adapters/pgoutbox v0.0.0-20270104203601-b734d7439d3b
	go.yaml.in/yaml/v3 v3.0.5 // indirect
)
