//go:build synctests

package kafkaretry_test

// With this tag, franz-go's locks do not stop the clock of a synctest bubble.
const haveVirtualTime = true
