package httpsend

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"mime"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/ianaindex"
)

// binaryType matches the types of files. Some servers add a charset to every type, these too.
var binaryType = regexp.MustCompile(`(?i)^\s*(image/(?:[^s]|s[^v])|audio/|video/|font/|multipart/|application/(pdf|octet-stream|g?zip|msword|vnd\.openxmlformats))`)

// decodeText returns a body in UTF-8. With an error, the text is fit only for an excerpt.
func decodeText(body []byte, contentType string) ([]byte, error) {
	text, name, altered := body, "utf-8", false
	// Only a byte order mark counts. Given other text, the library would start an HTML parser.
	var mark []byte
	if len(body) > 0 && body[0] >= utf8.RuneSelf {
		mark = body[:min(len(body), len("\uFEFF"))]
	}
	encoding, declaredName, declared := charset.DetermineEncoding(mark, contentType)
	if m := prologEncoding.FindSubmatch(body); m != nil && !declared {
		encoding, declaredName = charset.Lookup(string(m[1]))
		// A prolog that reads as ASCII is not in UTF-16, though .NET often says so.
		declared = encoding != nil && !strings.HasPrefix(declaredName, "utf-16")
	}
	if declared && declaredName != name && !binaryType.MatchString(contentType) {
		// A decoder writes U+FFFD for what it cannot read, and so has no errors.
		text, _ = encoding.NewDecoder().Bytes(body)
		name, altered = declaredName, bytes.ContainsRune(text, utf8.RuneError)
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	if altered || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		mediaType, _, _ := mime.ParseMediaType(contentType) // It is only for the message.
		return text, fmt.Errorf("the body is not text in %s (its type is %.100q)", name, mediaType)
	}
	return text, nil
}

// headerText reads a header that is not UTF-8 as ISO 8859-1, which is HTTP's own character set.
func headerText(value string) string {
	if !utf8.ValidString(value) {
		value, _ = charmap.ISO8859_1.NewDecoder().String(value) // Every byte is a character.
	}
	return value
}

// CharsetToSend returns the character set that a request declares, unless it is UTF-8.
func CharsetToSend(contentType string) string {
	_, params, _ := mime.ParseMediaType(contentType) // What cannot be parsed declares none.
	if name := strings.ToLower(params["charset"]); name != "utf-8" && name != "utf8" {
		return name
	}
	return ""
}

// inBase64 is the charset of a request whose body is a file. A declared one is in lower case.
// A replica from before files does not know it, and so sends nothing.
const inBase64 = "BASE64"

// encodeText returns text's bytes in the named character set. No name means UTF-8.
func encodeText(text, name string) (string, error) {
	switch name {
	case "":
		return text, nil
	case inBase64:
		content, err := base64.StdEncoding.DecodeString(text)
		return string(content), err
	}
	// Unlike the web's names, IANA's do not take iso-8859-1 and us-ascii for windows-1252.
	encoding, err := ianaindex.IANA.Encoding(name)
	if err != nil || encoding == nil {
		return "", fmt.Errorf("the Content-Type's charset %.40q is not known; use its IANA name, such as windows-1252", name)
	}
	encoded, err := encoding.NewEncoder().String(text)
	if err != nil {
		return "", errors.New("it holds a character that the Content-Type's charset " + name + " cannot write")
	}
	return encoded, nil
}

var prologEncoding = regexp.MustCompile(`^\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]{1,40})["']`)

// checkProlog refuses XML that would leave as UTF-8 while only its prolog names an encoding, and another one.
func checkProlog(text, contentType string) error {
	m := prologEncoding.FindStringSubmatch(text)
	if m == nil || strings.EqualFold(m[1], "utf-8") || strings.Contains(strings.ToLower(contentType), "charset") || len(text) == utf8.RuneCountInString(text) {
		return nil
	}
	return fmt.Errorf("its XML prolog says %s, but it would be sent as UTF-8; add charset=%[1]s to the Content-Type", m[1])
}

var escapedNonASCII = regexp.MustCompile(`(%[89A-F][0-9A-F])+`)

// encodeEscapes changes the percent-escapes of a form from UTF-8 to the named character set.
func encodeEscapes(form, name string) (string, error) {
	var failure error
	form = escapedNonASCII.ReplaceAllStringFunc(form, func(escaped string) string {
		text, _ := url.QueryUnescape(escaped) // The pattern admits valid escapes only.
		encoded, err := encodeText(text, name)
		if err != nil {
			failure = err
		}
		return Escape(encoded)
	})
	return form, failure
}
