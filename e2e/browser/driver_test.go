//go:build soak

package browser

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/e2e/harness"
)

var screenshots = flag.String("screenshots", "", "folder to save screenshots in")

// browser is a WebDriver session.
type browser struct {
	e       *harness.Env
	session string
}

// element is WebDriver's reference to one.
type element struct {
	ID string `json:"element-6066-11e4-a52e-4f735466cecf"`
}

type object map[string]any

func newBrowser(e *harness.Env) *browser {
	e.T.Helper()
	driver, err := exec.LookPath("chromedriver")
	if err != nil {
		e.T.Fatalf("%v: install Debian's chromium and chromium-driver", err)
	}
	port := e.With("TZ=UTC", "LANG=en_US.UTF-8", "TMPDIR=").Spawn(nil, driver, "--port=0").Await(`started successfully on port (\d+)`)
	b := &browser{e: e, session: "http://127.0.0.1:" + port + "/session"}
	args := []string{"--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1600,1020", "--disable-background-networking", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"}
	if os.Getuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium has none for root.
	}
	var created struct{ SessionID string }
	e.Check(b.call(http.MethodPost, "", object{"capabilities": object{"alwaysMatch": object{"goog:chromeOptions": object{"args": args}}}}, &created))
	b.session += "/" + created.SessionID
	e.T.Cleanup(func() {
		if e.T.Failed() {
			b.screenshot("failure")
			e.T.Logf("the page reads:\n%s", b.text())
		}
		e.Check(b.call(http.MethodDelete, "", object{}, nil))
	})
	return b
}

func (b *browser) call(method, path string, in object, out any) error {
	var body bytes.Buffer
	if in != nil {
		b.e.Check(json.NewEncoder(&body).Encode(in))
	}
	request, err := http.NewRequest(method, b.session+path, &body)
	b.e.Check(err)
	response, err := (&http.Client{Timeout: harness.Timeout}).Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	var reply struct{ Value json.RawMessage }
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s %.300s", method, path, response.Status, reply.Value)
	}
	if out == nil {
		return nil
	}
	return json.Unmarshal(reply.Value, out)
}

func (b *browser) open(url string) {
	b.e.T.Helper()
	b.e.Check(b.call(http.MethodPost, "/url", object{"url": url}, nil))
}

// text is what a person can read on the page, with its frames, in which the UI shows Markdown.
func (b *browser) text() (text string) {
	const script = `return [document, ...[...document.querySelectorAll("iframe")].map(f => f.checkVisibility() && f.contentDocument)].map(d => d?.body?.innerText ?? "").join("\n")`
	_ = b.call(http.MethodPost, "/execute/sync", object{"script": script, "args": []string{}}, &text) // A page that is loading has none.
	return strings.Join(strings.Fields(text), " ")
}

// reads waits until the page shows every text. The UI asks for a run's details only once, so a page that has them is refreshed now and then.
func (b *browser) reads(texts ...string) {
	b.e.T.Helper()
	fresh := time.Now()
	for _, want := range texts {
		b.e.Eventually("the page shows "+want, func() bool {
			text := b.text()
			if !strings.Contains(text, "Release Phase") && !strings.Contains(text, "Cluster Phase") {
				fresh = time.Now()
			} else if !strings.Contains(text, want) && time.Since(fresh) > 3*time.Second {
				b.try("//body", "value", object{"text": "r"})
				fresh = time.Now()
			}
			return strings.Contains(text, want)
		})
	}
}

func (b *browser) find(xpath string) (found []element) {
	_ = b.call(http.MethodPost, "/elements", object{"using": "xpath", "value": xpath}, &found) // A page that is loading has none.
	return found
}

// try reports whether an element that an XPath names has taken an action.
func (b *browser) try(xpath, action string, in object) bool {
	return slices.ContainsFunc(b.find(xpath), func(found element) bool {
		return b.call(http.MethodPost, "/element/"+found.ID+"/"+action, in, nil) == nil
	})
}

func (b *browser) click(xpath string) {
	b.e.T.Helper()
	b.e.Eventually(xpath+" takes a click", func() bool { return b.try(xpath, "click", object{}) })
}

// follow opens what a link in one of the page's frames leads to. A click would open another tab.
func (b *browser) follow(text string) {
	b.e.T.Helper()
	const script = `return [...document.querySelectorAll("iframe")].flatMap(f => [...f.contentDocument.links]).find(a => a.innerText == arguments[0])?.href ?? ""`
	var url string
	b.e.Eventually("the page links "+text, func() bool {
		return b.call(http.MethodPost, "/execute/sync", object{"script": script, "args": []string{text}}, &url) == nil && url != ""
	})
	b.open(url)
}

// links returns those of the page's frames.
func (b *browser) links() (all []string) {
	const script = `return [...document.querySelectorAll("iframe")].flatMap(f => [...f.contentDocument.links]).map(a => a.href)`
	b.e.Check(b.call(http.MethodPost, "/execute/sync", object{"script": script, "args": []string{}}, &all))
	return all
}

func (b *browser) enter(xpath, text string) {
	b.e.T.Helper()
	b.e.Eventually(xpath+" takes text", func() bool { return b.try(xpath, "value", object{"text": text}) })
}

func (b *browser) screenshot(name string) {
	if *screenshots == "" {
		return
	}
	var png []byte
	b.e.Check(b.call(http.MethodGet, "/screenshot", nil, &png))
	b.e.Check(os.WriteFile(filepath.Join(*screenshots, name+".png"), png, 0o644))
}
