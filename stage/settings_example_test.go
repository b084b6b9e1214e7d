package stage_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/retrypipe/retrypipe/stage"
)

func ExampleConfig_With() {
	file := []byte(`{"attempts": 6, "backoff": "schedule(5s, 5m, 2h)", "breaker": {"max_hold": "6h"}}`)

	var settings stage.Settings
	if err := json.Unmarshal(file, &settings); err != nil {
		log.Fatal(err)
	}
	config := stage.Config[string]{Name: "deliver", Workers: 8}.With(settings)

	fmt.Println(config.Workers, config.Policy.MaxAttempts, config.Policy.Backoff)
	fmt.Println(json.Unmarshal([]byte(`{"attempts": "unlimted"}`), &settings))
	// Output:
	// 8 6 schedule(5s, 5m, 2h)
	// stage: settings: attempts is "unlimted"; it must be a whole number, 1 or more, or "unlimited"
}
