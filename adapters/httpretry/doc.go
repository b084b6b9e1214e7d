// Package httpretry tells which HTTP failures are worth a retry.
package httpretry
