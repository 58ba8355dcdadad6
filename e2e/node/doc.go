// Package node tests helmflow against pods that run in containers, on a real kubelet. "make test-node" runs it.
package node
