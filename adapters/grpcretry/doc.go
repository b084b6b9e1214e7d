// Package grpcretry retries gRPC calls. [UnaryClientInterceptor] repeats one call
// while its caller waits. [Check] tells a stage which errors are worth a retry.
//
// The rules for both are in docs/grpc.md: which status codes are retried, how long
// a retry waits, and what the caller gets in the end.
package grpcretry
