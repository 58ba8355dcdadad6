package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"helm.sh/helm/v3/pkg/release"
	"pgregory.net/rapid"
)

func parsed(t rapid.TB, text string) *Body {
	body, err := ParseBody([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func TestARewriteKeepsFieldsThatItDoesNotKnow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Integers beyond 2^53 would not survive a float.
		unknown := fmt.Sprintf(`{"n":%d,"s":%q}`, rapid.Int64().Draw(t, "number"), rapid.StringMatching(`[a-z ]*`).Draw(t, "text"))
		body := parsed(t, fmt.Sprintf(`{"apply_method":"ssa","config":%s,"future":%[1]s,"info":{"future":%[1]s},"hooks":[{"name":"h","future":%[1]s}]}`, unknown)).Clone()
		body.Info.Status, body.Hooks[0].LastRun.Phase = release.StatusFailed, release.HookPhaseSucceeded
		encoded, err := body.encode(maxEncoded)
		if err != nil {
			t.Fatal(err)
		}
		read, err := decodeBody(encoded)
		if err != nil {
			t.Fatal(err)
		}
		text, err := read.JSON()
		if err != nil || strings.Count(string(text), unknown) != 4 || !strings.Contains(string(text), `"apply_method":"ssa"`) ||
			read.Info.Status != release.StatusFailed || read.Hooks[0].LastRun.Phase != release.HookPhaseSucceeded {
			t.Fatalf("got %s, %v", text, err)
		}
	})
}

func TestAReissueKeepsTheMethodAndClaimsNoHookThatRan(t *testing.T) {
	body := parsed(t, `{"apply_method":"ssa","info":{},"hooks":[{"last_run":{"phase":"Succeeded"}}]}`)
	for b, want := range map[*Body]bool{body.Reissue(): false, body: true} {
		text, err := b.JSON()
		if err != nil || !b.ServerSide() || strings.Contains(string(text), "Succeeded") != want {
			t.Errorf("got %s, %v", text, err)
		}
	}
}

func TestAnUnreadablePayloadIsCorrupt(t *testing.T) {
	for _, payload := range []string{"", "not base64", "H4sI", "bnVsbA==", "e30=", "W10="} {
		if _, err := decodeBody([]byte(payload)); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%q: got %v", payload, err)
		}
	}
}

func TestARevisionIsGoodByItsDescriptionNotItsStatus(t *testing.T) {
	for description, want := range map[string]bool{
		"Upgrade complete": true, "Rollback to 2": true, "fixes what failed: all": true,
		`Upgrade "web" failed: timed out`: false, `Release "web" failed: denied`: false, "Preparing upgrade": false,
	} {
		text, err := json.Marshal(release.Release{Info: &release.Info{Status: release.StatusSuperseded, Description: description}})
		if err != nil || parsed(t, string(text)).Good() != want {
			t.Errorf("%q: want %t (%v)", description, want, err)
		}
	}
}
