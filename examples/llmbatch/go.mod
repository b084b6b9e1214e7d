module github.com/retrypipe/retrypipe/examples/llmbatch

go 1.26.0

require (
	github.com/retrypipe/retrypipe v0.0.0-20270105193633-8ae399d850f9
	github.com/stretchr/testify v1.12.1
	golang.org/x/time v0.16.0
)

require (
	github.com/benbjohnson/clock v1.3.5 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/text v0.45.0 // indirect
)
