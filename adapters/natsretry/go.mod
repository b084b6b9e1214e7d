module github.com/retrypipe/retrypipe/adapters/natsretry

go 1.26

replace github.com/retrypipe/retrypipe => ../..
