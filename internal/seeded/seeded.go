// Package seeded makes the property tests that import it repeatable. To explore
// other cases, set RAPID_SEED=0 for a random seed, and RAPID_CHECKS for more of them.
package seeded

import (
	"flag"
	"os"

	_ "pgregory.net/rapid" // defines the flag
)

func init() {
	if os.Getenv("RAPID_SEED") == "" {
		if err := flag.Set("rapid.seed", "1"); err != nil {
			panic(err)
		}
	}
}
