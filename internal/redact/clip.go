package redact

import "strings"

// maxMessage bounds a message in a history.
const maxMessage = 4000

// Clip keeps both ends of a long message, since a template error has its cause last. Mask the message first.
func Clip(message string) string {
	if len(message) > maxMessage {
		message = message[:maxMessage*2/3] + " […] " + message[len(message)-maxMessage/3:]
	}
	return strings.ToValidUTF8(message, "")
}
