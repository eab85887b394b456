import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.KeyStore;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;

/** Fetches URL/1 over HTTP/1.1 and URL/2 over HTTP/2, with the JDK's own idea of whom to trust. */
public class Get {
    public static void main(String[] args) throws Exception {
        var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init((KeyStore) null);
        System.out.println("java roots " + ((X509TrustManager) trust.getTrustManagers()[0]).getAcceptedIssuers().length);
        int n = 0;
        for (HttpClient.Version version : HttpClient.Version.values()) {
            HttpRequest request = HttpRequest.newBuilder(URI.create(args[0] + "/" + ++n)).build();
            HttpResponse<String> reply = HttpClient.newBuilder().version(version).build().send(request, HttpResponse.BodyHandlers.ofString());
            System.out.println("java " + reply.version() + " " + reply.statusCode());
        }
    }
}
