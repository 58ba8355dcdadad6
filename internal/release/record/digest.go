package record

import "strings"

// An input's digest has two parts: that of its JSON, and the values.Shape of what JSON loses. A record may lack the second.

// WithShape joins the parts of a digest.
func WithShape(digest, shape string) string {
	if shape == "" {
		return digest
	}
	return digest + "." + shape
}

// SplitDigest undoes WithShape.
func SplitDigest(whole string) (digest, shape string) {
	digest, shape, _ = strings.Cut(whole, ".")
	return digest, shape
}

// SameInput reports whether two digests agree in all that both have.
func SameInput(a, b string) bool {
	digestA, shapeA := SplitDigest(a)
	digestB, shapeB := SplitDigest(b)
	return digestA == digestB && (shapeA == shapeB || shapeA == "" || shapeB == "")
}
