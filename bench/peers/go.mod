module github.com/retrypipe/retrypipe/bench/peers

go 1.26

replace github.com/retrypipe/retrypipe => ../..
