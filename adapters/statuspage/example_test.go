package statuspage_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/stage"
)

type Order struct{ Account, Number string }

func chargeOrder(context.Context, Order) (string, error) { return "receipt", nil }

func Example() {
	charge := stage.Retry(chargeOrder, stage.Config[Order]{Key: func(o Order) string { return o.Account }})

	page := statuspage.New(statuspage.Config{Actions: true})
	remove := page.Add("charge", charge) // a stage, an outbox or a natsretry.Runner
	defer remove()

	admin := http.NewServeMux()
	admin.Handle("/debug/retries/", page)
	go func() { log.Print(http.ListenAndServe("localhost:6060", admin)) }()
}

func ExampleConfig_describe() {
	page := statuspage.New(statuspage.Config{Describe: func(item any) string {
		if order, ok := item.(Order); ok {
			return fmt.Sprintf("order %s", order.Number)
		}
		return ""
	}})
	http.Handle("/debug/retries/", page)
}
