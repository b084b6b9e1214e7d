// Package stage retries calls.
package stage
