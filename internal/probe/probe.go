// Package probe says where a check may ask and what it may send, both to the stack file and to the worker.
package probe

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

var servicePattern = regexp.MustCompile(`^(https:)?([a-z0-9-]+)/([a-z0-9-]+:[a-z0-9-]+)(/.*)?$`)

// ParseService turns [https:]NAMESPACE/NAME:PORT[/PATH] into the apiserver's path for it, with the query that PATH may have.
func ParseService(service string) (*url.URL, error) {
	match := servicePattern.FindStringSubmatch(service)
	if match == nil {
		shown, _, _ := strings.Cut(service, "?")
		return nil, fmt.Errorf("%q is not a Service's port: write [https:]NAMESPACE/NAME:PORT[/PATH]", shown)
	}
	address, err := url.Parse("/api/v1/namespaces/" + match[2] + "/services/" + match[1] + match[3] + "/proxy/" + strings.TrimPrefix(match[4], "/"))
	if err != nil || slices.Contains(strings.Split(address.Path, "/"), "..") {
		// With ".." it would be a request to the apiserver itself, under the worker's credentials.
		return nil, errors.New(`the Service's path must be that of a URL, without ".."`)
	}
	return address, nil
}

// CheckHeader refuses what HTTP cannot carry, and what the apiserver would take for its own. Its error has no value.
func CheckHeader(name, value string) error {
	switch canonical := http.CanonicalHeaderKey(name); {
	case !httpguts.ValidHeaderFieldName(name):
		return fmt.Errorf("%q is not a header's name: use letters, digits and '-'", name)
	case !httpguts.ValidHeaderFieldValue(value):
		return fmt.Errorf("the value of %s has a line break or a control character: write it on one line", name)
	case canonical == "Authorization":
		return errors.New("credentials stay out of the file: move Authorization to auth")
	case strings.HasPrefix(canonical, "Impersonate-"):
		return fmt.Errorf("%s would change whom the apiserver takes the worker for: remove it", name)
	}
	return nil
}
