public class Shop {
    static int total(int price, int count) {
        return price * count;
    }

    public static void main(String[] arguments) {
        System.out.println("total " + total(2, 3));
    }
}
