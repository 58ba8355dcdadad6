package values

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// downloadTimeout is that of Helm's HTTP getter.
const downloadTimeout = 2 * time.Minute

var urlScheme = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]+)://`)

// readSource reads a file, a URL or "-". The name is safe to print.
func readSource(ctx context.Context, source string, stdin io.Reader) (name string, data []byte, err error) {
	switch scheme := urlScheme.FindStringSubmatch(source); {
	case strings.TrimSpace(source) == "-":
		name, err = "stdin", redact.Errorf("there is nothing to read")
		if stdin != nil {
			data, err = yamlfile.ReadAll(stdin, MaxLayerSize)
		}
	case scheme == nil:
		name = source
		data, err = yamlfile.ReadFile(source, MaxLayerSize)
	case strings.EqualFold(scheme[1], "http"), strings.EqualFold(scheme[1], "https"):
		name, data, err = download(ctx, source)
	default:
		name, err = scheme[0], redact.Errorf("downloader plugins are not run: pass a file (a SOPS file is decrypted), an http or https URL, or -")
	}
	if ctx.Err() != nil {
		return name, nil, ctx.Err()
	}
	if err != nil {
		return name, nil, layerError(name, err)
	}
	return name, data, nil
}

func download(ctx context.Context, source string) (name string, data []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return "values URL", nil, redact.Errorf("is not a valid URL: percent-encode its special characters")
	}
	// The user part and the query are where credentials go.
	name = request.URL.Scheme + "://" + request.URL.Host + request.URL.EscapedPath()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		return name, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return name, nil, redact.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	data, err = yamlfile.ReadAll(response.Body, MaxLayerSize)
	return name, data, err
}
