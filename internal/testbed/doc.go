// Package testbed runs real processes on loopback for tests and load runs:
// workers, brokers of one or three nodes, and proxies between them.
//
// It imports none of the product's packages, so whatever is built on it sees
// the worker as a user does.
package testbed
