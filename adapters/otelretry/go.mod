module github.com/retrypipe/retrypipe/adapters/otelretry

go 1.26

replace github.com/retrypipe/retrypipe => ../..
