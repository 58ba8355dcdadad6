// Package page moves the page of Temporal's Web UI under a path.
//
// The UI's own option for that, the public path, removes the content security policy
// and writes a warning to the terminal. Our path is the secret that admits a browser.
package page

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"regexp"
)

var (
	policyTag    = regexp.MustCompile(`(?i)<meta http-equiv="content-security-policy"[^>]*>`)
	inlineScript = regexp.MustCompile(`(?s)<script>(.*?)</script>`)
)

// Index returns the UI's page for a prefix. That changes its one inline
// script, so the content security policy is made anew.
func Index(assets fs.FS, prefix string) (page []byte, policy string, err error) {
	if page, err = fs.ReadFile(assets, "index.html"); err != nil {
		return nil, "", err
	}
	page = policyTag.ReplaceAll(page, nil)
	page = bytes.ReplaceAll(page, []byte(`base: ""`), []byte(`base: "`+prefix+`"`))
	page = bytes.ReplaceAll(page, []byte(`"/_app/`), []byte(`"`+prefix+`/_app/`))
	scripts := "'self'"
	for _, script := range inlineScript.FindAllSubmatch(page, -1) {
		sum := sha256.Sum256(script[1])
		scripts += fmt.Sprintf(" 'sha256-%s'", base64.StdEncoding.EncodeToString(sum[:]))
	}
	return page, "default-src 'self'; script-src " + scripts + "; style-src 'self' 'unsafe-inline'; img-src 'self' data:; font-src 'self' data:; " +
		"object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'", nil
}
