module github.com/retrypipe/retrypipe/examples/cdc

go 1.26.0

replace github.com/retrypipe/retrypipe => ../..

require github.com/retrypipe/retrypipe v0.0.0-20270102131419-9a4647e595d5
