package diff

import (
	"fmt"
	"strings"
)

// Describe names objects and fields, and never their values.
func Describe(drifts []Drift) string {
	const shown = 5
	var parts []string
	for _, d := range drifts[:min(len(drifts), shown)] {
		if d.Live == nil {
			parts = append(parts, d.Object.String()+" is missing")
			continue
		}
		field := d.Fields[0]
		part := d.Object.String() + " differs at " + field.Path
		if field.By != "" {
			part += " (by " + field.By + ")"
		}
		if len(d.Fields) > 1 {
			part += fmt.Sprintf(" and %d more", len(d.Fields)-1)
		}
		parts = append(parts, part)
	}
	if len(drifts) > shown {
		parts = append(parts, fmt.Sprintf("and %d more objects", len(drifts)-shown))
	}
	return strings.Join(parts, ", ")
}
