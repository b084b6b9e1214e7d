//go:build !synctests

package kafkaretry_test

const haveVirtualTime = false
