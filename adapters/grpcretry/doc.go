// Package grpcretry retries gRPC calls. [UnaryClientInterceptor] repeats one call
// while its caller waits. [Check] tells a stage which errors are worth a retry.
//
// Both follow gRPC's retry design, gRFC A6, on status codes and pushback, and obey
// a google.rpc.RetryInfo detail. The first of these rules that applies decides:
//
//  1. A grpc-retry-pushback-ms trailer that is negative, unreadable or repeated
//     forbids a retry.
//  2. A RetryInfo allows one, whatever the code.
//  3. Unavailable is retried. So is ResourceExhausted, unless a message was over
//     gRPC's size limit.
//  4. Aborted, DeadlineExceeded and Canceled are retried in a stage, which repeats
//     the whole function. The interceptor repeats such a call only if the policy's
//     AttemptTimeout ended it.
//  5. Any other code is final, since the server may have acted on the call.
//
// A retry waits for the longer of the pushback and the RetryInfo's delay, and then
// for the policy's backoff. An error keeps its status: the code, the message and
// the details.
package grpcretry
