// Package pgoutbox is the outbox of package outbox, stored in PostgreSQL and shared by replicas.
package pgoutbox
