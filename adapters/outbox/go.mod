module github.com/retrypipe/retrypipe/adapters/outbox

go 1.26

replace github.com/retrypipe/retrypipe => ../..
