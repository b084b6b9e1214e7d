module github.com/retrypipe/retrypipe/bench/backofflab

go 1.26

replace github.com/retrypipe/retrypipe => ../..
